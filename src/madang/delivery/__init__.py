"""Where the results of unattended work go, and how they get there."""
