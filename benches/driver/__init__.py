"""The driver of the benchmark. Start it with `benches/run`."""
