"""What is done with runs' folders: reading, comparing, merging, importing and exporting."""
