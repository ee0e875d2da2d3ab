/*
 * Sketching a piece at the positions that its elements have in the reference's tensor.
 *
 * The sketch is linear, so the pieces' sketches then add up to the reference's. Where that is in pieces too, each
 * element is sketched at its position in the reference's piece that holds it, and the sums of both sides agree.
 *
 * A DTensor's shard says where it lies. Any other piece is sketched for each usual way of cutting up a tensor of the
 * reference's shape, and assembly.c sees which way adds up.
 */
#pragma once

#include "runtime/compare/pieces.h"

extern const struct tcgd_way tcgd_way_as_it_is;
/** The way that needs no reference: a rank's micro-batches, one after the other. */
extern const struct tcgd_way tcgd_way_in_turn;

/** Whether tcgd_piece_place() would read a piece's values. */
bool tcgd_piece_needs_values(const struct tcgd_piece *piece, const struct tcgd_step *reference);
/**
 * Place the last piece, which has its digest. @return False if out of memory.
 * @param shard As for tcgd_pieces_add().
 * @param view Its values, or null if they are not at hand.
 */
bool tcgd_piece_place(struct tcgd_pieces *pieces, int world, const json_t *shard, const struct tcgd_view *view,
		      const struct tcgd_step *reference);
/** A piece's sketch if its tensor was cut in that way, or NULL if that is not known. */
const double *tcgd_piece_sketch(const struct tcgd_pieces *pieces, const struct tcgd_piece *piece,
				const struct tcgd_way *way);
/** The lowest of the ranks that hold one whole tensor together with this one. */
int tcgd_way_leader(const struct tcgd_way *way, int rank);
