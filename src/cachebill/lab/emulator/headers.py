"""The two headers that only the emulator knows."""

# In an answer, when the request began on the emulator's clock. A request may name that time itself.
TIME_HEADER = "x-emulator-time"
# The host to act as, where the path does not begin with one.
HOST_HEADER = "x-emulator-host"
