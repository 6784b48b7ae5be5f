"""The operations behind the commands and the library, from end to end."""
