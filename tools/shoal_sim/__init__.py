"""The simulator, the trace readers and the checker. Not a public interface."""
