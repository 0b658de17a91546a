"""The places in the table of integers through which Winograd's code reports on its results."""

WATCHES_SIGN = 0  # set by the caller, if it wants the next entry
NEGATIVE_RESULTS = 1  # not 0 if a result was negative before its bias
FAILED_PATCHES = 2  # from here on an entry for each patch, not 0 if it must be computed again
