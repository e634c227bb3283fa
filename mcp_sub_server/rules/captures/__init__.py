"""Files that people have, such as a log, a paste or a HAR, turned into the records of a trace."""
