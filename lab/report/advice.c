// Sentences and tables from advice.json, which comes from disk and so may lack anything.
#include "report/advice.h"

#include "analysis/means.h"
#include "report/wording.h"
#include "results/record.h"

#include <math.h>
#include <string.h>

enum { MOST_KEYS_NAMED = 12 };

void add_operator_shape(text_buffer *text, const json_t *values) {
  if (json_object_get(values, "m")) {
    text_printf(text, "m %.0f, k %.0f, n %.0f", field_number(values, "m"), field_number(values, "k"),
                field_number(values, "n"));
    return;
  }
  if (field_number(values, "batch") > 1) text_printf(text, "%.0f x ", field_number(values, "batch"));
  text_printf(text, "%.0f/%.0f heads, %.0f x %.0f, dim %.0f", field_number(values, "heads"),
              field_number(values, "kv_heads"), field_number(values, "seq"), field_number(values, "kv_seq"),
              field_number(values, "head_dim"));
  if (field_number(values, "value_dim") != field_number(values, "head_dim"))
    text_printf(text, "/%.0f", field_number(values, "value_dim"));
  if (field_number(values, "window") >= 0) text_printf(text, ", window %.0f", field_number(values, "window"));
}

// "vocab_size 50264, 50304; head_dim 96".
static void add_sizes(text_buffer *text, const json_t *sizes_by_key) {
  const char *key, *separator = "";
  json_t *sizes;
  size_t count = 0;
  json_object_foreach ((json_t *)sizes_by_key, key, sizes) {
    if (count++ == MOST_KEYS_NAMED)
      text_printf(text, "; and %zu more, which advice.json lists", json_object_size(sizes_by_key) - MOST_KEYS_NAMED);
    if (count > MOST_KEYS_NAMED) return;
    text_printf(text, "%s%s", separator, key);
    for (size_t i = 0; i < json_array_size(sizes); i++)
      text_printf(text, "%s %.0f", i ? "," : "", json_number_value(json_array_get(sizes, i)));
    separator = "; ";
  }
}

static void say_changes(const json_t *advice, const json_t *phase, json_t *sentences, text_buffer *text) {
  const double disturbed = field_number(advice, "disturbed");
  const json_t *changes = json_object_get(phase, "changes"), *tried = json_object_get(phase, "tried");
  const json_t *untried = json_object_get(phase, "untried");
  for (size_t i = 0; i < json_array_size(changes); i++) {
    const json_t *change = json_array_get(changes, i);
    const bool pads = field_is(change, "kind", "padding");
    text_printf(
        text, "%s %s from %.0f to %.0f: what it changes runs %s as fast, and the model %s, for %s more weights. %s",
        pads ? "Pad" : "Raise", field_text(change, "key"), field_number(change, "from"), field_number(change, "to"),
        word_speedup(field_number(change, "speedup")).text, word_speedup(field_number(change, "model_speedup")).text,
        word_bytes(field_number(change, "extra_bytes")).text,
        pads ? "Zeros there leave the outputs as they are" : "That is a change of design");
    end_sentence(sentences, text);
  }
  if (json_array_size(changes) == 0 && json_object_size(tried) > 0) {
    text_add(text, json_object_size(untried) || disturbed > 0 ? "No gain was confirmed at "
                                                              : "Nothing to gain: no gain was confirmed at ");
    add_sizes(text, tried);
    end_sentence(sentences, text);
  }
  if (disturbed > 0) {
    text_printf(text, "Other work on the machine spoiled %.0f of the run's measurements, so gains may have been missed",
                disturbed);
    end_sentence(sentences, text);
  }
  if (json_object_size(untried) > 0) {
    text_add(text, "The budget ran out before ");
    add_sizes(text, untried);
    text_add(text, "; a larger --budget tries them");
    end_sentence(sentences, text);
  } else if (json_object_size(tried) == 0) {
    text_add(text, "Nothing to gain: no size has a rounder one near it");
    end_sentence(sentences, text);
  }
}

static void say_ranking(const json_t *vary, json_t *sentences, text_buffer *text) {
  const json_t *best = json_array_get(json_object_get(vary, "ranking"), 0);
  if (best) {
    text_printf(text, "The %s has its best rate at %s %.0f", field_text(vary, "scope"), field_text(vary, "key"),
                field_number(best, "value"));
    if (field_number(best, "value") == field_number(vary, "present"))
      text_add(text, ", the present value");
    else if (field_number(vary, "best_speedup") > 0)
      text_printf(text, ". Timed again, back to back, that is %s the rate at the present %.0f",
                  word_speedup(field_number(vary, "best_speedup")).text, field_number(vary, "present"));
    text_add(text,
             ". The values were measured one after another, so those within a few percent may be in either order");
    end_sentence(sentences, text);
  }
  const size_t unranked = json_array_size(json_object_get(vary, "unranked"));
  if (unranked > 0) {
    text_printf(text, "%zu value%s failed, or did not fit in the --budget", unranked, plural(unranked));
    end_sentence(sentences, text);
  }
}

// Advice from before there were intervals has none.
static void say_other_impl(const json_t *phase, const char *label, double ms, text_buffer *text) {
  const json_t *ends = json_object_get(json_object_get(phase, "speedup_intervals"), label);
  estimate speedup = {field_number(phase, "ms") / ms, NAN, NAN};
  json_unpack((json_t *)ends, "[FF]", &speedup.low, &speedup.high);
  text_printf(text, ". With %s's kernels they take %s", label, word_time(ms).text);
  if (ends && !shows_a_difference(speedup)) {
    text_add(text, ": no difference could be measured");
    return;
  }
  text_add(text, ", which is ");
  add_speedup(text, speedup);
  text_add(text, " as fast");
  if (strcmp(label, "anydim") == 0 && speedup.value > 1)
    text_add(text,
             ". To run a PyTorch model on them: model.forward = torch.compile(model.forward, backend=\"anydim\")");
}

static void say_times(const json_t *advice, const json_t *phase, json_t *sentences, text_buffer *text) {
  const double ms = field_number(phase, "ms");
  if (!(ms > 0)) {
    text_add(text, "No operator could be timed; the records say why");
    end_sentence(sentences, text);
    return;
  }
  text_printf(text, "With %s, the products and attention of one pass take %s", field_text(advice, "impl"),
              word_time(ms).text);
  if (field_number(advice, "tp") > 1) text_printf(text, " on each of %.0f shards", field_number(advice, "tp"));
  const char *label;
  json_t *other;
  json_object_foreach (json_object_get(phase, "ms_with"), label, other)
    say_other_impl(phase, label, json_number_value(other), text);
  end_sentence(sentences, text);

  size_t scaled = 0, untimed = 0;
  const json_t *operators = json_object_get(phase, "operators");
  for (size_t i = 0; i < json_array_size(operators); i++) {
    const json_t *entry = json_array_get(operators, i);
    scaled += !json_equal(json_object_get(entry, "case"), json_object_get(entry, "measured_case"));
    untimed += !(field_number(entry, "ms") > 0);
  }
  if (scaled > 0) {
    text_printf(text,
                "To fit the budget and the memory, %zu operator%s scaled down as the table says, and timed in "
                "proportion to the work",
                scaled, scaled == 1 ? " was" : "s were");
    end_sentence(sentences, text);
  }
  if (untimed > 0) {
    text_printf(text, "%zu operator%s no time, and the totals lack that; the records say why", untimed,
                untimed == 1 ? " has" : "s have");
    end_sentence(sentences, text);
  }
}

// The change that gains the model most among those that touch the operator; or NULL.
static const json_t *change_for(const json_t *phase, const char *name) {
  const json_t *changes = json_object_get(phase, "changes"), *best = NULL;
  for (size_t i = 0; i < json_array_size(changes); i++) {
    const json_t *change = json_array_get(changes, i);
    if (json_object_get(json_object_get(change, "operators"), name) &&
        !(field_number(change, "model_speedup") <= field_number(best, "model_speedup")))
      best = change;
  }
  return best;
}

static void add_measured_cell(table *rows, const json_t *advice, const json_t *entry, text_buffer *cell) {
  const char *name;
  json_t *value;
  json_object_foreach (json_object_get(entry, "measured_case"), name, value)
    if (!json_equal(value, json_object_get(json_object_get(entry, "case"), name)))
      text_printf(cell, "%s%s %.0f", cell->length ? ", " : "", name, json_number_value(value));
  if (field_text(entry, "impl")[0] && !field_is(entry, "impl", field_text(advice, "impl")))
    text_printf(cell, "%s%s", cell->length ? ", with " : "with ", field_text(entry, "impl"));
  table_take_cell(rows, cell);
}

static table operator_table(const json_t *advice, const json_t *phase) {
  static const char *const HEADINGS[] = {"operator", "shape",      "calls",        "share",  "best nearby size",
                                         "gain",     "model gain", "extra memory", "change", "measured"};
  table rows = {0};
  for (size_t i = 0; i < sizeof HEADINGS / sizeof HEADINGS[0]; i++)
    table_add_column(&rows, HEADINGS[i], i == 2 || i == 3 || (i >= 5 && i <= 7) ? ALIGN_RIGHT : ALIGN_LEFT);
  text_buffer cell = {0};
  const json_t *operators = json_object_get(phase, "operators");
  for (size_t i = 0; i < json_array_size(operators); i++) {
    const json_t *entry = json_array_get(operators, i), *change = change_for(phase, field_text(entry, "operator"));
    table_add_cell(&rows, field_text(entry, "operator"));
    add_operator_shape(&cell, json_object_get(entry, "case"));
    table_take_cell(&rows, &cell);
    text_printf(&cell, "%.0f", field_number(entry, "count"));
    table_take_cell(&rows, &cell);
    table_add_cell(&rows, word_percent(field_number(entry, "ms") / field_number(phase, "ms")).text);
    if (change) text_printf(&cell, "%s %.0f", field_text(change, "key"), field_number(change, "to"));
    table_take_cell(&rows, &cell);
    table_add_cell(
        &rows, word_speedup(field_number(json_object_get(change, "operators"), field_text(entry, "operator"))).text);
    table_add_cell(&rows, word_speedup(field_number(change, "model_speedup")).text);
    table_add_cell(&rows, word_bytes(field_number(change, "extra_bytes")).text);
    table_add_cell(&rows, !change ? "" : field_is(change, "kind", "padding") ? "zero padding" : "design");
    add_measured_cell(&rows, advice, entry, &cell);
  }
  text_free(&cell);
  return rows;
}

static table ranking_table(const json_t *vary) {
  table rows = {0};
  table_add_column(&rows, field_text(vary, "key"), ALIGN_RIGHT);
  table_add_column(&rows, "TFLOP/s", ALIGN_RIGHT);
  table_add_column(&rows, "of the best", ALIGN_RIGHT);
  table_add_column(&rows, "note", ALIGN_LEFT);
  const json_t *ranking = json_object_get(vary, "ranking");
  text_buffer cell = {0};
  for (size_t i = 0; i < json_array_size(ranking); i++) {
    const json_t *entry = json_array_get(ranking, i);
    text_printf(&cell, "%.0f", field_number(entry, "value"));
    table_take_cell(&rows, &cell);
    table_add_cell(&rows, word_number(field_number(entry, "tflops")).text);
    table_add_cell(
        &rows, word_percent(field_number(entry, "tflops") / field_number(json_array_get(ranking, 0), "tflops")).text);
    table_add_cell(&rows, field_number(entry, "value") == field_number(vary, "present") ? "present" : "");
  }
  text_free(&cell);
  return rows;
}

static void write_table(table rows, const document_format *format, FILE *out) {
  if (table_row_count(&rows) > 0) format->table(out, &rows);
  table_free(&rows);
}

void advice_write(const json_t *advice, const document_format *format, FILE *out) {
  text_buffer text = {0};
  text_printf(&text, "Advice for %s: %s, %s, batch %.0f", field_text(advice, "model"), field_text(advice, "device"),
              field_text(advice, "dtype"), field_number(advice, "batch"));
  format->heading(out, 2, text_string(&text));
  text_clear(&text);
  const json_t *phases = json_object_get(advice, "phases");
  for (size_t i = 0; i < json_array_size(phases); i++) {
    const json_t *phase = json_array_get(phases, i), *vary = json_object_get(phase, "vary");
    json_t *sentences = json_array();
    if (vary)
      say_ranking(vary, sentences, &text);
    else
      say_changes(advice, phase, sentences, &text);
    say_times(advice, phase, sentences, &text);
    format->heading(out, 3, field_text(phase, "phase"));
    format->list(out, sentences);
    write_table(ranking_table(vary), format, out);
    write_table(operator_table(advice, phase), format, out);
    json_decref(sentences);
  }
  json_t *notes = json_array();
  for (size_t i = 0; json_is_string(json_array_get(json_object_get(advice, "notes"), i)); i++)
    json_array_append(notes, json_array_get(json_object_get(advice, "notes"), i));
  format->heading(out, 3, "Assumptions");
  format->list(out, notes);
  json_decref(notes);
  text_free(&text);
}

static void print_heading(FILE *out, int level, const char *text) { print_line(out, level == 2 ? "" : "\n", text); }

static void print_table(FILE *out, const table *rows) { table_print(rows, "", out); }

void advice_print(const json_t *advice, FILE *out) {
  advice_write(advice, &(document_format){.heading = print_heading, .list = print_sentences, .table = print_table},
               out);
  fflush(out);
}
