// Lists the keys of a KV split that one query sees: those that its KeyIndices name, or that its mask tensors leave.

class KeyLister {
 public:
  // `query` is any of the rows that share the list.
  KeyLister(const Task& task, const Query& query)
      : mask_(task.problem->mask),
        row_{query, {0, 0}, {0, 0}, kHidden, false, false},
        ranges_(policy_ranges(mask_, query)),
        kv_head_(task.kv_head),
        split_(task.item->keys) {
    if (mask_.has_indices) return;
    row_.keys = ranges_.hull(split_);
    row_.hidden_below = MaskTensors(mask_).hidden_below(row_);
    next_ = row_.keys.begin;
  }

  enum class Fill { empty, sparse, dense };

  // For mask tensors: how they fill the first few groups of 64 keys that they do not hide altogether, and which the
  // kernels therefore cannot skip. Sparse means a share of at most 1 / `sparsity`, in at least four groups: fewer may
  // be just the ends of a window. Hidden keys at the row's end have no say, as `reproducible` requires.
  [[nodiscard]] Fill sample(Index sparsity) const {
    constexpr Index kLeastGroups = 4;
    constexpr Index kMostGroups = 8;
    if (length(row_.keys) <= (kLeastGroups - 2) * 64) return Fill::dense;
    Index groups = 0;
    Index visible = 0;
    for (KeyRange keys = piece_from(row_.keys.begin); !is_empty(keys); keys = piece_from(keys.end)) {
      for (const std::uint64_t word : MaskTensors(mask_).visible_bits(row_, keys).words) {
        groups += word != 0 ? 1 : 0;
        visible += __builtin_popcountll(word);
        if (visible * sparsity > kMostGroups * 64) return Fill::dense;
        if (groups == kMostGroups) return Fill::sparse;
      }
    }
    if (groups == 0) return Fill::empty;
    return groups >= kLeastGroups && visible * sparsity <= groups * 64 ? Fill::sparse : Fill::dense;
  }

  // Writes the next keys, at most kMaxListedKeys, and returns how many.
  Index list(std::int32_t* keys) { return mask_.has_indices ? list_indices(keys) : list_unmasked(keys); }

  [[nodiscard]] bool is_done() const { return is_done_; }

  // Whether mask tensors may shift the score of a key listed so far.
  [[nodiscard]] bool has_bias() const { return row_.has_bias; }

 private:
  // The next run of keys that the policies leave, within one aligned piece of a mask row.
  [[nodiscard]] KeyRange piece_from(Index key) const {
    for (const KeyRange range : ranges_) {
      const KeyRange rest = intersect(range, {key, row_.keys.end});
      if (!is_empty(rest)) return intersect(rest, {0, round_down(rest.begin, KeyBits::kKeys) + KeyBits::kKeys});
    }
    return {0, 0};
  }

  Index list_unmasked(std::int32_t* keys) {
    Index count = 0;
    while (count + KeyBits::kKeys <= kMaxListedKeys) {
      const KeyRange piece = piece_from(next_);
      is_done_ = is_empty(piece);
      if (is_done_) break;
      const KeyBits bits = MaskTensors(mask_).visible_bits(row_, piece);
      Index first = round_down(piece.begin, KeyBits::kKeys);
      for (std::uint64_t word : bits.words) {
        for (; word != 0; word &= word - 1) keys[count++] = static_cast<std::int32_t>(first + __builtin_ctzll(word));
        first += 64;
      }
      row_.has_bias = row_.has_bias || bits.has_bias;
      next_ = piece.end;
    }
    return count;
  }

  // The split counts the entries that are not negative, so that padding a list changes no bit of the result.
  Index list_indices(std::int32_t* keys) {
    const IndexRow entries(mask_.indices, row_.query.sequence, kv_head_, row_.query.index);
    Index next = next_;
    Index passed = passed_;
    while (passed < split_.begin && next < entries.size()) {
      for (const Index end = least(next + split_.begin - passed, entries.size()); next < end; ++next) {
        passed += entries[next] >= 0 ? 1 : 0;
      }
    }

    const MaskRows tensors(mask_, row_.query);
    const KeyRange hull = ranges_.hull();
    const bool hull_decides = ranges_.count <= 1 && mask_.tensor_count == 0;
    Index count = 0;
    for (; next < entries.size() && passed < split_.end && count < kMaxListedKeys; ++next) {
      const Index key = entries[next];
      passed += key >= 0 ? 1 : 0;
      if (key < hull.begin || key >= hull.end) continue;
      if (!hull_decides) {
        if (!ranges_.contains(key) || tensors.hide(key)) continue;
        row_.has_bias = row_.has_bias || tensors.bias(key) != 0;
      }
      keys[count++] = static_cast<std::int32_t>(key);
    }
    next_ = next;
    passed_ = passed;
    is_done_ = next == entries.size() || passed >= split_.end;
    return count;
  }

  const MaskSpec& mask_;
  TaskRow row_;
  KeyRanges ranges_;
  Index kv_head_;
  KeyRange split_;
  Index next_ = 0;    // the next key of a mask, or the next entry of the indices
  Index passed_ = 0;  // the entries before it that are not negative
  bool is_done_ = false;
};

// To a kernel, a list is a sequence of its own whose keys are all visible. Whatever depends on where a key really is
// (ALiBi, mask tensors and users' hooks) reaches it as one hook, whose context this is.
struct ListedScores {
  const Task& task;
  const std::int32_t* keys;

  static bool needed(const MaskSpec& mask, const KeyLister& lister) {
    // The lister looks at one head's bias, and with a scale for each head the others' may differ.
    for (int i = 0; i < mask.tensor_count; ++i) {
      if (mask.tensors[i].has_scales) return true;
    }
    bool any_hook = false;
    for (int i = 0; i < mask.user_count; ++i) any_hook = any_hook || mask.users[i].edit != nullptr;
    return any_hook || mask.has_slopes || lister.has_bias();
  }

  static void edit(const void* context, const Query& listed, KeyRange entries, float* scores, Index stride) {
    const auto& [task, keys] = *static_cast<const ListedScores*>(context);
    const MaskSpec& mask = task.problem->mask;
    const Query query = make_query(*task.problem, listed.sequence, task.sequence, listed.head, listed.index);
    const MaskRows tensors(mask, query);
    const float slope = mask.has_slopes ? mask.slopes[as_size(query.head)] : 0;
    for (Index entry = entries.begin; entry < entries.end; ++entry, scores += stride) {
      const Index key = keys[entry];
      *scores -= slope * static_cast<float>(most(query.position - key, key - query.position));
      *scores += tensors.bias(key);
      for (int i = 0; i < mask.user_count; ++i) {
        const UserPolicy& user = mask.users[i];
        if (user.edit != nullptr) user.edit(user.policy, query, {key, key + 1}, scores, 1);
      }
    }
  }
};
