"""From frames, modules and operations to lines of the program's source."""
