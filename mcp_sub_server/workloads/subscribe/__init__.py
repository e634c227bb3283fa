"""The client subscribes to a resource, and reads each version when it is notified."""
