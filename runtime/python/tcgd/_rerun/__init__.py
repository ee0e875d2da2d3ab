"""Running a call again, apart from the program."""
