"""Reading and checking structures; sites, clusters, distortions and QM9."""
