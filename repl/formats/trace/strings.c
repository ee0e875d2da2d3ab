#include "repl/formats/trace/strings.h"

#include <xxhash.h>

static uint32_t *slot_of(const struct strings *strings, const char *text, size_t length)
{
	for (size_t at = XXH3_64bits(text, length);; at++) {
		uint32_t *slot = &strings->slots[at & (strings->slot_count - 1)];
		if (*slot == NO_STRING ||
		    (strings->items[*slot].length == length && memcmp(strings->items[*slot].text, text, length) == 0))
			return slot;
	}
}

static void grow(struct strings *strings)
{
	size_t count = strings->slot_count ? 4 * strings->slot_count : 256;
	uint32_t *slots = insist(reallocarray(strings->slots, count, sizeof(*slots)));
	strings->slots = memset(slots, 0xff, count * sizeof(*slots));
	strings->slot_count = count;
	for (uint32_t i = 0; i < strings->count; i++)
		*slot_of(strings, strings->items[i].text, strings->items[i].length) = i;
}

uint32_t strings_add(struct strings *strings, const char *text, size_t length)
{
	if (2 * (size_t)strings->count >= strings->slot_count)
		grow(strings);
	uint32_t *slot = slot_of(strings, text, length);
	if (*slot != NO_STRING)
		return *slot;
	*slot = strings->count;
	*APPEND(strings->items, strings->count) =
		(struct string){ memcpy(new_array(length, 1), text, length), length, memchr(text, '\\', length) };
	return *slot;
}

uint32_t strings_add_token(struct strings *strings, const struct token *token)
{
	if (token->kind != TOKEN_STRING || !memchr(token->at, '\\', token->length))
		return strings_add(strings, token->at, token->length);
	TCGD_AUTO_FREE char *text = token_text(token);
	return strings_add(strings, text, strlen(text));
}

uint32_t strings_add_likely(struct strings *strings, const struct token *token, uint32_t guess)
{
	if (guess >= strings->count)
		return strings_add_token(strings, token);
	const struct string *item = &strings->items[guess];
	bool is_same = item->length == token->length && !item->has_backslash &&
		       memcmp(item->text, token->at, item->length) == 0;
	return is_same ? guess : strings_add_token(strings, token);
}

uint32_t strings_find(const struct strings *strings, const char *text)
{
	return strings->count ? *slot_of(strings, text, strlen(text)) : NO_STRING;
}

void strings_clear(struct strings *strings)
{
	for (uint32_t i = 0; i < strings->count; i++)
		free(strings->items[i].text);
	free(strings->items);
	free(strings->slots);
	*strings = (struct strings){ 0 };
}
