"""The process: sockets, routes, the route table's sources, and shutdown."""
