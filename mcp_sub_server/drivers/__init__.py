"""Starting and watching a program under test."""
