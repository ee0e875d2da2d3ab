// Every function of tcgd.h, from C++. It prints "ok" or the line that failed.
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>
#include <tcgd.h>

#define REQUIRE(condition)                                                                                             \
	((condition) ? (void)0 : (std::printf("line %d: %s\n", __LINE__, tcgd_last_error()), std::exit(1)))

static float values[6] = { 0, 1, 2, 3, 4, 5 };
static const int64_t sizes[2] = { 3, 2 }, strides[2] = { 1, 3 };
static const tcgd_tensor transposed = { values, "float32", 2, sizes, strides };

static void probes_and_checks()
{
	char *output = nullptr;
	REQUIRE(tcgd_command("check x:out max < 9", nullptr) == 0);
	REQUIRE(tcgd_command("chekc", &output) == -1 && std::strstr(tcgd_last_error(), "did you mean check"));
	REQUIRE(tcgd_probe("x", &transposed, 0) == 0 && tcgd_check_status(nullptr));
	tcgd_add_requester("other");
	REQUIRE(tcgd_step(nullptr) == 1 && tcgd_step("other") == 1);
	REQUIRE(tcgd_remove_requester("other") && !tcgd_remove_requester("other"));
	values[5] = 10;
	REQUIRE(tcgd_probe("x", &transposed, TCGD_PROBE_CAPTURE_ONLY) == 0 && tcgd_check_status(nullptr));
	REQUIRE(tcgd_probe("x", &transposed, TCGD_PROBE_GRADIENT) == 0 && tcgd_check_status(nullptr));
	REQUIRE(tcgd_probe("x", &transposed, 0) == 0);
	tcgd_check_failure failure = {};
	failure.size = sizeof(failure);
	REQUIRE(!tcgd_check_status(&failure) && failure.step == 1 && std::string(failure.probe) == "x:out");
	REQUIRE(tcgd_command("print [0] --json", &output) == 0 && std::strstr(output, "[0.0, 3.0]"));
	tcgd_free(output);

	// A caller built against an earlier, shorter structure gets no more than it has room for.
	tcgd_check_failure shorter = {};
	shorter.size = offsetof(tcgd_check_failure, call);
	REQUIRE(!tcgd_check_status(&shorter) && shorter.step == 1 && !shorter.probe);

	const tcgd_tensor unknown = { values, "float", 2, sizes, nullptr },
			  hollow = { nullptr, "int8", 2, sizes, nullptr };
	REQUIRE(tcgd_probe("x", &unknown, 0) == -1 && tcgd_probe("x", &hollow, 0) == -1);
	REQUIRE(tcgd_probe("x:y", &transposed, 0) == -1 && tcgd_probe(nullptr, nullptr, 0) == -1);
}

static void points()
{
	tcgd_recorder_options options = {};
	options.size = sizeof(options);
	options.path = "points.tcgd";
	options.metadata = "{\"run\": 7}";
	tcgd_recorder *recorder = tcgd_recorder_open(&options);
	tcgd_point *kept = nullptr, *loaded = nullptr, *second = nullptr, *none = nullptr;
	REQUIRE(recorder && !tcgd_recorder_open(&options));
	REQUIRE(tcgd_recorder_observe(recorder, "x", &transposed, TCGD_PAYLOAD_FULL, 0) == -1);
	for (const char *label : { "first", "second" }) {
		REQUIRE(tcgd_recorder_begin(recorder, label) == 0);
		REQUIRE(tcgd_recorder_observe(recorder, "x", &transposed, TCGD_PAYLOAD_FULL, 0) == 0);
		REQUIRE(tcgd_recorder_end(recorder, true, kept ? nullptr : &kept) == 0);
		values[1] = -1;
	}
	REQUIRE(tcgd_recorder_close(recorder, true) == 0);

	tcgd_points *reader = tcgd_points_open("points.tcgd", -1);
	REQUIRE(reader && std::string(tcgd_points_metadata(reader)) == options.metadata);
	REQUIRE(tcgd_points_next(reader, &loaded) == 0 && tcgd_points_next(reader, &second) == 0);
	REQUIRE(tcgd_points_next(reader, &none) == 0 && !none && tcgd_points_complete(reader));
	tcgd_points_close(reader);
	REQUIRE(std::string(tcgd_point_label(second)) == "second" && tcgd_point_step(second) == 1);
	tcgd_item item = {};
	item.size = sizeof(item);
	float copy[6];
	REQUIRE(tcgd_point_count(loaded) == 1 && tcgd_point_get(loaded, 0, &item) == 0 && item.max == 10);
	REQUIRE(tcgd_point_read(loaded, 0, copy, item.bytes) == 0 && copy[1] == 3);
	REQUIRE(tcgd_point_read(loaded, 0, copy, 4) == -1 && tcgd_point_get(loaded, 1, &item) == -1);
	int64_t first = -1;
	auto note = [](const tcgd_compared *row, void *index) { *static_cast<int64_t *>(index) = row->first_index; };
	REQUIRE(tcgd_point_compare(kept, loaded, nullptr, nullptr, nullptr) == TCGD_MATCH);
	REQUIRE(tcgd_point_compare(kept, second, nullptr, note, &first) == TCGD_MISMATCH && first == 2);
	for (tcgd_point *point : { kept, loaded, second })
		tcgd_point_free(point);
}

static void graphs()
{
	tcgd_update_failure failure = {};
	failure.size = sizeof(failure);
	failure.result = -1;
	REQUIRE(tcgd_graph_update(nullptr, nullptr, nullptr, &failure) == -1 && !failure.result && !failure.reason);
	REQUIRE(std::strstr(tcgd_last_error(), "has not been instantiated"));
}

int main()
{
	probes_and_checks();
	points();
	graphs();
	std::puts("ok");
}
