"""Which kernel an operation chooses."""


def first_choice(operation, *operands):
    """The first kernel that does not decline. Nothing runs."""
    return next(kernel.name for kernel in operation.kernels if callable(kernel.answer(*operands)))


def what_ran(operation, *operands, **options):
    """As `--profile` shows it."""
    names = []
    operation(*operands, report=names.append, **options)
    return names.pop()
