// A column is one (outer, inner) position. Each element of the target belongs to one thread, which applies
// its values in order.

#define METHOD __device__ __forceinline__

struct Job {
  const Position size, count, inner, columns, buckets;

  // Where an index points, or size if it is out of range.
  METHOD Position row_of(Index index) { return (u64)index < size ? (Position)index : size; }

  // Applies a batch of entries to one column. All loads start before the first is needed, so an entry
  // that meets an earlier one takes that result in place of what it loaded.
  METHOD void apply(Element* target, const Element* values, Position column, Position (&entries)[BATCH],
                    Position (&rows)[BATCH]) {
    target += column / inner * size * inner + column % inner;
    values += column / inner * count * inner + column % inner;
    Lane results[BATCH] = {}, news[BATCH] = {};
    EACH(i, BATCH) if (rows[i] < size) {
      news[i] = widen(values[entries[i] * inner]);
      results[i] = widen(target[rows[i] * inner]);
    }
    EACH(i, BATCH) {
      EACH(j, i) if (rows[j] == rows[i]) results[i] = results[j];
      results[i] = combine(results[i], news[i]);
      if (rows[i] < size) narrow(target[rows[i] * inner], results[i]);
    }
  }

  METHOD void scatter_elements(Element* target, const Index* index, const Element* values) {
    Position column = (Position)blockIdx.x * THREADS + threadIdx.x;
    if (column >= columns) return;
    index += column / inner * count * inner + column % inner;
    for (Position first = 0; first < count; first += BATCH) {
      Position entries[BATCH], rows[BATCH];
      EACH(i, BATCH) {
        entries[i] = first + i;
        rows[i] = first + i < count ? row_of(index[(first + i) * inner]) : size;
      }
      apply(target, values, column, entries, rows);
    }
  }

  // A block owns THREADS columns of the rows in one bucket. It reads the index a chunk at a time, lists the
  // entries that fall into its bucket, and applies them.
  METHOD void scatter_rows(Element* target, const Index* index, const Element* values) {
    const int SCAN = 8, WARPS = THREADS / 32;
    __shared__ Position listed_entries[THREADS * SCAN], listed_rows[THREADS * SCAN];
    __shared__ int found[WARPS];
    const Position column = (Position)blockIdx.x * THREADS + threadIdx.x;
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    for (Position chunk = 0; chunk < count; chunk += THREADS * SCAN) {
      const Position first = chunk + warp * 32 * SCAN + lane;
      Position seen[SCAN];
      EACH(i, SCAN) seen[i] = first + i * 32 < count ? row_of(index[first + i * 32]) : size;
      u32 matches[SCAN];
      int mine = 0;
      EACH(i, SCAN) {
        matches[i] = __ballot_sync(~0u, seen[i] < size && seen[i] % buckets == blockIdx.y);
        mine += __popc(matches[i]);
      }
      if (lane == 0) found[warp] = mine;
      __syncthreads();

      int place = 0, listed = 0;
      EACH(other, WARPS) {
        if (other == warp) place = listed;
        listed += found[other];
      }
      EACH(i, SCAN) {
        if (matches[i] >> lane & 1) {
          int at = place + __popc(matches[i] & ((1u << lane) - 1));
          listed_entries[at] = first + i * 32;
          listed_rows[at] = seen[i];
        }
        place += __popc(matches[i]);
      }
      __syncthreads();

      for (int done = 0; done < listed && column < columns; done += BATCH) {
        Position entries[BATCH], rows[BATCH];
        EACH(i, BATCH) {
          entries[i] = done + i < listed ? listed_entries[done + i] : 0;
          rows[i] = done + i < listed ? listed_rows[done + i] : size;
        }
        apply(target, values, column, entries, rows);
      }
    }
  }
};
