"""Live monitoring: camera connections, online training, event recording and alert delivery."""
