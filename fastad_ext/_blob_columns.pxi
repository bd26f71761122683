# The columns of a blob. Lengths are in pixels, and velocities in pixels per frame.
cdef enum:
    FRAME, LEFT, TOP, RIGHT, BOTTOM, AREA, CENTER_X, CENTER_Y, EDGE_CONTRAST, FLOW_WEIGHT, FLOW_X
    FLOW_Y, DESCENT, ONSET, COLUMN_COUNT
