"""The ensemble of Ghose et al., as published."""
