"""`evenhand mine`: making repository tasks of a repository's own history."""
