inline void read_tokens(const CacheRows& cache, KeyRange tokens, Index channels, Matrix to) {
  const std::byte* rows[16];
  cache.locate(tokens, rows);
  read_rows(cache.format(), rows, length(tokens), channels, to);
}
