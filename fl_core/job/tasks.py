"""What a model learns."""


def class_names(classes: int | tuple[str, ...]) -> tuple[str, ...]:
    return tuple(map(str, range(classes))) if isinstance(classes, int) else classes
