"""Reading users' files, downloading named data sets, and writing safely."""
