// Checks, in a microsecond or two, that what a traced call read is as it was. It includes neither Python's headers nor
// torch's, which may not be installed, and is handed the addresses of the few functions that it needs.
#include <stdint.h>

typedef uintptr_t Word;
constexpr Word PRIME = 0x9e3779b97f4a7c15;

struct Imports {
  int (*dict_next)(Word dict, long *position, Word *key, Word *value);
  Word (*list_item)(Word list, long index);
  Word (*get_attribute)(Word object, Word name);
  Word (*call)(Word function);
  void (*release)(Word object);
  void (*clear_error)();
  Word (*release_lock)();
  void (*take_lock)(Word thread);
  // torch's stable C interface takes the address of a tensor, which is itself one pointer.
  int32_t (*data_pointer)(Word *tensor, Word *data);
  int32_t (*dimensions)(Word *tensor, int64_t *count);
  int32_t (*sizes)(Word *tensor, int64_t **sizes);
  int32_t (*strides)(Word *tensor, int64_t **strides);
  bool (*requires_grad)(Word tensor);
  Word header_bytes, dicts_have_versions;
};

enum Kind : Word { DICT_ITEM, DICT, LIST, ATTRIBUTE, CALL, WORD, BYTES, TENSOR, TABLE };

struct Guard {
  Kind kind;
  Word subject, detail, expected, position, version;
};

extern "C" {
Imports imports;
int first_failure(Word *table);

// A hash of where a tensor's elements are, and of whether it requires a gradient.
Word tensor_layout(Word tensor) {
  Word hash = 0;
  int64_t count = 0, *sizes, *strides;
  if (imports.data_pointer(&tensor, &hash) || imports.dimensions(&tensor, &count)) return 0;
  if (count && (imports.sizes(&tensor, &sizes) || imports.strides(&tensor, &strides))) return 0;
  for (int64_t axis = 0; axis < count; axis++) hash = (hash * PRIME + sizes[axis]) * PRIME + strides[axis];
  return hash * PRIME + imports.requires_grad(tensor);
}

// What follows the header that every object has. For a dict and a list, the first is the length.
static inline const Word *fields(Word object) { return (const Word *)(object + imports.header_bytes); }
static inline Word length(Word collection) { return fields(collection)[0]; }

static inline void fetch(Word address) { __builtin_prefetch((const void *)address); }

static bool gave(Word result, Word expected) {
  if (result) imports.release(result);
  else imports.clear_error();
  return result == expected;
}

// torch keeps the count, sizes and strides of up to five axes side by side within the tensor. Once they have been found
// there, a look at those words saves three of the five calls.
static inline bool has_layout(Guard &guard) {
  constexpr long MOST_AXES = 5, TENSOR_BYTES = 256;
  Word tensor = guard.subject;
  auto quick_layout = [&](const int64_t *sizes) {
    Word hash = 0;
    if (imports.data_pointer(&tensor, &hash)) return Word(0);
    for (long i = -1; i < 2 * MOST_AXES; i++) hash = hash * PRIME + sizes[i];
    return hash * PRIME + imports.requires_grad(tensor);
  };
  if (guard.position && quick_layout((const int64_t *)guard.position) == guard.detail) return true;
  if (tensor_layout(tensor) != guard.expected) return false;
  int64_t count = 0, *sizes, *strides;
  if (imports.dimensions(&tensor, &count) || !count || imports.sizes(&tensor, &sizes) || imports.strides(&tensor, &strides))
    return true;
  if (Word(sizes) - tensor < TENSOR_BYTES && strides == sizes + MOST_AXES && sizes[-1] == count)
    guard.position = Word(sizes), guard.detail = quick_layout(sizes);
  return true;
}

static inline bool holds(Guard &guard) {
  const Word *items = (const Word *)guard.expected;
  long position = 0;
  Word key, value;
  switch (guard.kind) {
    case DICT_ITEM:  // Looking where the key last was takes half the time that hashing it does.
      position = guard.position;
      if (imports.dict_next(guard.subject, &position, &key, &value) && key == guard.detail) return value == guard.expected;
      for (position = 0; guard.position = position, imports.dict_next(guard.subject, &position, &key, &value);)
        if (key == guard.detail) return value == guard.expected;
      return false;
    case DICT:
      if (length(guard.subject) * 2 != guard.detail) return false;
      for (Word i = 0; i < guard.detail; i += 2) {
        imports.dict_next(guard.subject, &position, &key, &value);
        if (key != items[i] || value != items[i + 1]) return false;
      }
      return true;
    case LIST:
      if (length(guard.subject) != guard.detail) return false;
      for (Word i = 0; i < guard.detail; i++)
        if (imports.list_item(guard.subject, i) != items[i]) return false;
      return true;
    case ATTRIBUTE:
      return gave(imports.get_attribute(guard.subject, guard.detail), guard.expected);
    case CALL:
      return gave(imports.call(guard.subject), guard.expected);
    case WORD:
      return *(const Word *)guard.subject == guard.expected;
    case BYTES:
      return !__builtin_memcmp((const void *)guard.subject, items, guard.detail);
    case TENSOR:
      return has_layout(guard);
    case TABLE:
      return !first_failure((Word *)guard.subject);
  }
  return false;
}

// The number, from 1, of the first guard that fails, or 0. A table starts with its length.
int first_failure(Word *table) {
  Guard *guards = (Guard *)(table + 1);
  // The last call has pushed all this out of the cache, and fetching it together is quicker than one by one.
  for (Word i = 0; i < table[0]; i++) {
    fetch(guards[i].subject + 16);
    if (guards[i].kind == TENSOR) fetch(guards[i].subject + 80), fetch(guards[i].subject + 144);
  }
  for (Word i = 0; i < table[0]; i++) {
    Guard &guard = guards[i];
    // In Python 3.11, a number after a dict's length changes whenever the dict does (PEP 509).
    Word version = imports.dicts_have_versions && guard.kind <= DICT ? fields(guard.subject)[1] : 0;
    if (version && version == guard.version) continue;
    if (!holds(guard)) return i + 1;
    guard.version = version;
  }
  return 0;
}

struct GuardedCall {
  Word *table;
  int (*run)(Word blocks);
  Word blocks;
};

// The status of the build, or -1 if a guard kept it from running.
int run_guarded(GuardedCall *call) { return first_failure(call->table) ? -1 : call->run(call->blocks); }

// The same, while Python's other threads go on.
int run_guarded_unlocked(GuardedCall *call) {
  if (first_failure(call->table)) return -1;
  Word thread = imports.release_lock();
  int status = call->run(call->blocks);
  imports.take_lock(thread);
  return status;
}
}
