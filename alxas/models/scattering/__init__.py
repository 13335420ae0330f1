"""The scattering ensemble: members learn phase shifts, and a fixed layer solves the multiple scattering."""
