"""Images as PNG and JPEG files, which stay on the disk and are read as they are needed."""
