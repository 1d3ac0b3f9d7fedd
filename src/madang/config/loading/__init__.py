"""From the files on disk to a validated `Config`."""
