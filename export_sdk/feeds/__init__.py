"""Random data, arrays, raw files and images, as samples."""
