"""Files that run in a sandbox, or are copied into a mined task. They import only the standard library."""
