"""The checks of `pgtick doctor`. Each yields what it finds, and changes nothing."""
