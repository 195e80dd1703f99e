"""Reading the files that users supply: text, tables and recipes."""
