"""What happened in a run, as records, and the text that is made from them."""
