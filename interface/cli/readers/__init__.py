"""The conversion of an input file and its options to data. `dispatch` selects the reader by `DataKind`."""
