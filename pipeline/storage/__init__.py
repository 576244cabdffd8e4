"""Files in a folder, in a bucket or over HTTP. Channels, caches and clusters share these."""
