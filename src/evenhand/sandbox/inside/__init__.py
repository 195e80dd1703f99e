"""Code that runs inside a box, on whatever Python is there: 3.8 or later, and only its standard library."""
