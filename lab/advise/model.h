// A model as its config describes it: one or two towers, such as text and vision, each a stack of layers of one family.
#ifndef LAB_ADVISE_MODEL_H
#define LAB_ADVISE_MODEL_H

#include "advise/families.h"
#include "base/error.h"

#include <jansson.h>
#include <stdint.h>

typedef struct tower {
  const char *name, *section; // as in family_tower; NULL for the only tower of a model
  const json_t *config;       // may be NULL, and then all is by default
  const family *kind;
  const size_setting *settings; // or NULL
} tower;

typedef struct model {
  json_t *config;
  tower towers[2];
  size_t tower_count;
  json_t *notes;                // the assumptions and omissions so far, as keys
  json_t *defaults;             // the keys that the config lacks, with the values that were taken for them
  struct weight_table *weights; // NULL while the shapes come from the formulas of its families
} model;

typedef enum phase { PHASE_PREFILL, PHASE_DECODE, PHASE_TRAIN, PHASE_COUNT } phase;

// Ends with NULL.
extern const char *const PHASE_NAMES[];

// How the model is run.
typedef struct scenario {
  phase when;
  int64_t batch, shards;
  int64_t seq; // 0 for the default
  const char *dtype;
} scenario;

// Takes over `config`. False, with an error, if it has layers that cannot be counted. Either way, free `self`.
bool model_read(json_t *config, model *self);
void model_free(model *self);

void model_note(const model *self, const char *format, ...) PRINTF_LIKE(2);

// Notes what the config has that takes time and is not counted.
void model_note_omissions(const model *self);

// The notes and the defaults, as a new array of sentences.
json_t *model_sentences(const model *self);

// The dtype that the config gives, as it spells it; or NULL.
const char *model_dtype(const model *self);

// The list of each layer's kind, or NULL; and how many in it have no attention that is modelled, or a window.
const json_t *tower_layer_kinds(const tower *self);
int64_t count_other_layers(const json_t *kinds);
int64_t count_windowed_layers(const json_t *kinds);

#endif
