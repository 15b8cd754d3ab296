"""Each comparison runs both its sides in turn, in one run, so that the machine cancels out."""
