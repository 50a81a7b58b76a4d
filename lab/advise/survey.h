// What advise is to measure: for each phase, the model as it is, and the variants of it that are worth timing.
#ifndef LAB_ADVISE_SURVEY_H
#define LAB_ADVISE_SURVEY_H

#include "advise/meter.h"

// The model with one size changed.
typedef struct alternative {
  char *key;        // as the config spells it
  int64_t from, to; // of the whole model, not of a shard
  change_kind kind;
  operation_list operations;
} alternative;

typedef struct pass {
  scenario setting;
  operation_list operations;
  downscaling *scaled; // for each of those, once it is measured
  // Those of one key are together, in rising order. With --vary they are that key's values.
  alternative *alternatives;
  size_t alternative_count;
} pass;

typedef struct survey {
  const model *whole;
  pass passes[PHASE_COUNT];
  size_t pass_count;
  bool varies;
} survey;

// `phases` has a bit for each. `vary` is NULL, or "KEY=VALUES". Either way, `self` is to be freed.
bool survey_plan(survey *self, const model *whole, scenario setting, unsigned phases, const char *vary);
void survey_free(survey *self);

// The distinct cases of all passes and alternatives.
size_t survey_count_cases(const survey *self);

// Scales each operator of the model as it is to the budget, and measures it.
void survey_measure(survey *self, meter *gauge);

// An operator of the pass or of one of its alternatives, downscaled like the pass's operator of the same name.
scaled_operator pass_scaled_operator(const pass *self, const operation *op);

// Its time in the pass with the subject. If that has none, with the first implementation that has, which is `*label`.
double pass_ms(const pass *self, const meter *gauge, const operation *op, const char **label);

#endif
