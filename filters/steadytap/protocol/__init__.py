"""The wire's messages and sample formats, free of I/O, for server and client alike."""
