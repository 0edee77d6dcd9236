"""The log as Delta tables: landing, committing, reading, erasing and migrating it."""
