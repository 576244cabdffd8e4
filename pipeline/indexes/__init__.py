"""The files through which clients find a channel's packages."""
