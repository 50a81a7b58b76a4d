// Builds JSON values from libyaml's events, within the limits. libyaml itself has none.
#include "spec/yaml.h"

#include "base/memory.h"
#include "base/text.h"
#include "spec/limits.h"

#include <stdlib.h>
#include <string.h>
#include <yaml.h>

typedef struct reader {
  yaml_parser_t parser;
  yaml_event_t event;
  origins *from;
  json_t *source, *anchor_keys;
  json_t *anchors;     // by name: [value, weight, levels]
  size_t anchors_seen; // redefinitions included
  size_t weight;       // the values so far, counting an alias as all that it stands for
  int deepest;         // the deepest level within the value being read, likewise
  // The file without its zero bytes, in which the ASCII of UTF-16 reads as it does in UTF-8.
  text_buffer ascii;
} reader;

static bool fail_at(const reader *self, int line) {
  return error_set("%s:%d: %s", json_string_value(self->source), line, error_message());
}

static int event_line(const reader *self) { return (int)self->event.start_mark.line + 1; }

static bool fail(const reader *self, const char *cause) {
  error_set("%s", cause);
  return fail_at(self, event_line(self));
}

static int line_of_byte(const char *bytes, size_t offset) {
  int line = 1;
  for (size_t i = 0; i < offset; i++) line += bytes[i] == '\n';
  return line;
}

static const char *start_of_line(const char *text, int line) {
  for (; line > 1 && *text; text++) line -= *text == '\n';
  return text;
}

static bool explain_syntax_error(const reader *self) {
  const yaml_parser_t *parser = &self->parser;
  const char *problem = parser->problem ? parser->problem : "out of memory";
  if (parser->error == YAML_READER_ERROR) {
    error_set("%s; save the file as UTF-8 or UTF-16 text", problem);
    return fail_at(self, line_of_byte((const char *)parser->input.string.start, parser->problem_offset));
  }
  const int line = (int)parser->problem_mark.line + 1;
  // Text that was pasted from a page has these, and they look like spaces. The error may come a line later.
  const char *ascii = text_string(&self->ascii), *text = start_of_line(ascii, line);
  const char *pasted = strstr(start_of_line(ascii, line - 1), "\xc2\xa0");
  if (pasted && pasted < text + strcspn(text, "\n")) {
    error_set("a no-break space (U+00A0) stands where YAML needs a plain one");
    return fail_at(self, pasted < text ? line - 1 : line);
  }
  if (text[strspn(text, " ")] == '\t')
    error_set("a tab is used as indentation, and YAML takes only spaces");
  else if (strncmp(text, "```", 3) == 0)
    error_set("a Markdown fence (```) is no part of YAML");
  else if (parser->context)
    error_set("%s, %s from line %zu", problem, parser->context, parser->context_mark.line + 1);
  else
    error_set("%s", problem);
  return fail_at(self, line);
}

static bool next_event(reader *self) {
  yaml_event_delete(&self->event);
  return yaml_parser_parse(&self->parser, &self->event) || explain_syntax_error(self);
}

// Accounts for values that reach down to `level`.
static bool admit(reader *self, size_t weight, int level) {
  self->weight += weight;
  if (level > self->deepest) self->deepest = level;
  if (level > MAX_SPEC_LEVELS)
    error_set("nested deeper than the limit of %d levels", MAX_SPEC_LEVELS);
  else if (self->weight > MAX_SPEC_VALUES)
    error_set("more than the limit of %d values, with aliases written out", MAX_SPEC_VALUES);
  else
    return true;
  return fail_at(self, event_line(self));
}

// Each of the read_ functions starts on a value's first event and ends on its last. `level` counts those around it.
static json_t *read_value(reader *self, int level, int line);

static json_t *read_alias(reader *self, int level, int line) {
  const char *name = (const char *)self->event.data.alias.anchor;
  json_t *value;
  int weight, levels;
  if (json_unpack(json_object_get(self->anchors, name), "[oii]", &value, &weight, &levels) != 0) {
    error_set("*%s refers to no anchor that is complete at this point", name);
    fail_at(self, event_line(self));
    return NULL;
  }
  // A shallow copy, which can have a line of its own.
  return admit(self, (size_t)weight, level + levels) ? origins_note(self->from, json_copy(value), self->source, line)
                                                     : NULL;
}

static json_t *read_scalar(reader *self, int level, int line) {
  const char *text = (const char *)self->event.data.scalar.value;
  const size_t length = self->event.data.scalar.length;
  if (!admit(self, text_weight(length), level)) return NULL;
  json_t *value = strlen(text) == length ? json_string(text) : NULL;
  if (value) return origins_note(self->from, value, self->source, line);
  fail(self, "a text holds a zero byte or invalid Unicode");
  return NULL;
}

static json_t *read_list(reader *self, int level, int line) {
  if (!admit(self, 1, level + 1)) return NULL;
  json_t *list = origins_note(self->from, json_array(), self->source, line);
  while (next_event(self)) {
    if (self->event.type == YAML_SEQUENCE_END_EVENT) return list;
    if (json_array_append(list, read_value(self, level + 1, event_line(self))) != 0) break;
  }
  return NULL;
}

// A mapping's own keys win over merged ones, and earlier merged ones over later.
static bool apply_merge_key(const reader *self, json_t *mapping) {
  json_t *merged = json_object_get(mapping, "<<");
  if (!merged) return true;
  json_object_del(mapping, "<<");
  const size_t count = json_is_array(merged) ? json_array_size(merged) : 1;
  for (size_t i = 0; i < count; i++)
    if (json_object_update_missing(mapping, json_is_array(merged) ? json_array_get(merged, i) : merged) != 0)
      return origins_fail(self->from, merged, "<< takes a mapping or a list of mappings");
  return true;
}

static bool read_entry(reader *self, json_t *mapping, int level) {
  const int line = event_line(self);
  const size_t anchors_before = self->anchors_seen;
  const json_t *key = read_value(self, level, line);
  if (!key) return false;
  const char *name = json_string_value(key);
  if (!name) return origins_fail(self->from, key, "a key must be text, not a list or a mapping");
  if (json_object_get(mapping, name)) return origins_fail(self->from, key, "duplicate key '%s'", name);
  if (!next_event(self) || json_object_set(mapping, name, read_value(self, level, line)) != 0) return false;
  if (level == 1 && self->anchors_seen > anchors_before) json_object_set(self->anchor_keys, name, json_true());
  return true;
}

static json_t *read_mapping(reader *self, int level, int line) {
  if (!admit(self, 1, level + 1)) return NULL;
  json_t *mapping = origins_note(self->from, json_object(), self->source, line);
  while (next_event(self)) {
    if (self->event.type == YAML_MAPPING_END_EVENT) return apply_merge_key(self, mapping) ? mapping : NULL;
    if (!read_entry(self, mapping, level + 1)) break;
  }
  return NULL;
}

static json_t *read_value(reader *self, int level, int line) {
  const yaml_event_t *event = &self->event;
  if (event->type == YAML_ALIAS_EVENT) return read_alias(self, level, line);

  // The three kinds of event start alike, with an anchor and a tag.
  const char *anchor = (const char *)event->data.scalar.anchor, *tag = (const char *)event->data.scalar.tag;
  if (tag && strncmp(tag, "tag:yaml.org,", strlen("tag:yaml.org,")) != 0) {
    error_set("the tag %s means nothing in a spec", tag);
    fail_at(self, event_line(self));
    return NULL;
  }
  char *name = anchor ? string_copy(anchor) : NULL;
  const size_t weight_before = self->weight;
  const int deepest_before = self->deepest;
  self->deepest = level;
  json_t *value = event->type == YAML_SCALAR_EVENT           ? read_scalar(self, level, line)
                  : event->type == YAML_SEQUENCE_START_EVENT ? read_list(self, level, line)
                                                             : read_mapping(self, level, line);
  if (value && name) {
    json_object_set_new(self->anchors, name,
                        json_pack("[Oii]", value, (int)(self->weight - weight_before), self->deepest - level));
    self->anchors_seen++;
  }
  if (deepest_before > self->deepest) self->deepest = deepest_before;
  free(name);
  return value;
}

// Empty documents, such as the one that a last "---" starts, count for nothing.
static json_t *read_stream(reader *self) {
  json_t *root = NULL;
  while (next_event(self)) {
    const yaml_event_type_t type = self->event.type;
    if (type == YAML_STREAM_END_EVENT) {
      if (!root) error_set("%s is empty", json_string_value(self->source));
      return root;
    }
    if (type == YAML_STREAM_START_EVENT || type == YAML_DOCUMENT_START_EVENT || type == YAML_DOCUMENT_END_EVENT ||
        (type == YAML_SCALAR_EVENT && self->event.data.scalar.length == 0))
      continue;
    if (root) {
      fail(self, "a second document starts here, and a spec is only one");
      break;
    }
    root = read_value(self, 0, event_line(self));
    if (!root) break;
  }
  return NULL;
}

json_t *yaml_read(origins *from, const char *name, const char *bytes, size_t count, json_t *anchor_keys) {
  reader self = {.from = from, .source = json_string_nocheck(name), .anchor_keys = anchor_keys};
  self.anchors = json_object();
  for (size_t i = 0; i < count; i++)
    if (bytes[i]) text_add_char(&self.ascii, bytes[i]);

  json_t *root = NULL;
  // libyaml takes quadratic time over these directives, before it gives any event.
  const char *ascii = text_string(&self.ascii), *directive = strstr(ascii, "%TAG");
  if (directive) {
    error_set("%%TAG means nothing in a spec");
    fail_at(&self, line_of_byte(ascii, (size_t)(directive - ascii)));
  } else if (yaml_parser_initialize(&self.parser)) {
    yaml_parser_set_input_string(&self.parser, (const unsigned char *)bytes, count);
    // libyaml knows UTF-16 only by its byte-order mark. Without one, the first character is ASCII and shows it.
    if (count >= 2 && !bytes[0] != !bytes[1])
      yaml_parser_set_encoding(&self.parser, bytes[0] ? YAML_UTF16LE_ENCODING : YAML_UTF16BE_ENCODING);
    root = read_stream(&self);
    yaml_event_delete(&self.event);
    yaml_parser_delete(&self.parser);
  } else {
    error_set("out of memory");
  }
  text_free(&self.ascii);
  json_decref(self.anchors);
  json_decref(self.source);
  return root;
}
