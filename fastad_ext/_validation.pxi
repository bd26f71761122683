# Argument checks shared by the Cython modules, which disable bounds checking.

cdef int require_shape(str name, const Py_ssize_t *shape, tuple expected) except -1:
    """Raise ValueError unless a memoryview's `shape` is `expected`, which has its rank."""
    cdef Py_ssize_t axis
    for axis in range(len(expected)):
        if shape[axis] != expected[axis]:
            actual = tuple([size for size in shape[:len(expected)]])
            raise ValueError(f"{name} must have shape {expected}, got {actual}")
    return 0


cdef inline int require_range(str name, Py_ssize_t value, Py_ssize_t low,
                              Py_ssize_t high) except -1:
    if not low <= value <= high:
        raise ValueError(f"{name} must be in [{low}, {high}], got {value}")
    return 0


cdef inline int require_stride(str name, Py_ssize_t actual, Py_ssize_t expected) except -1:
    if actual != expected:
        raise ValueError(f"{name} must be {expected} bytes, got {actual}")
    return 0
