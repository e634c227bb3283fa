"""What the server does with a parsed message, whichever transport it came by."""
