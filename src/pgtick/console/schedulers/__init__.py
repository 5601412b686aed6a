"""The two kinds of scheduler that the console manages, behind one interface."""
