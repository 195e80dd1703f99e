"""Finding out why a run scored as it did: explaining, searching, correcting and questioning its units."""
