from alxas.cli import main

main()
