// Imagined machines, this one under an affinity mask, and control groups made of plain files.
#include "tests/c/support/backend_files.h"

#include "base/os/cgroup.h"
#include "base/os/topology_parts.h"

#include <sched.h>
#include <sys/stat.h>

static void cores_come_before_their_second_threads(void **state) {
  (void)state;
  tv_topology *topology;
  expect_success(
      tv_topology_create_synthetic("package:2 l2:2(size=2097152) l1d:2(size=49152) core:1 pu:2", &topology));
  assert_int_equal(topology->core_count, 8);
  assert_int_equal(topology->processor_count, 16);
  assert_int_equal(topology->default_thread_count, 8);
  assert_int_equal(topology->l1_bytes, 48 << 10);
  assert_int_equal(topology->l2_bytes, 1 << 20);
  for (int i = 0; i < 16; i++) {
    assert_int_equal(topology->processors[i].id, i % 8 * 2 + i / 8);
    assert_int_equal(topology->processors[i].core, i % 8);
    assert_int_equal(tv_topology_worker_position(topology, i, 2), i % 8 / 4);
    assert_int_equal(tv_topology_worker_position(topology, i, 8), i % 8);
    assert_int_equal(tv_topology_worker_position(topology, i, 16), i);
  }
  tv_topology_destroy(topology);
}

static void no_position_is_empty_on_a_machine_without_cores_or_caches(void **state) {
  (void)state;
  tv_topology *topology;
  expect_success(tv_topology_create_synthetic("pu:7", &topology));
  assert_int_equal(topology->core_count, 7);
  assert_true(topology->l1_bytes > 0 && topology->l2_bytes > topology->l1_bytes);
  for (int positions = 1; positions <= 7; positions++) {
    int taken = 0;
    for (int i = 0; i < 7; i++)
      taken |= 1 << tv_topology_worker_position(topology, i, positions);
    assert_int_equal(taken, (1 << positions) - 1);
  }
  tv_topology_destroy(topology);
  expect_error(tv_topology_create_synthetic("teapot:3", &topology), TV_INVALID_ARGUMENT, "teapot");
}

static void worker_sets_stay_as_close_as_they_can(void **state) {
  (void)state;
  static const struct {
    const char *description;
    int positions, per_cache, per_node;
  } machines[] = {
      {"package:2 numa:2 l3:2 core:8 pu:2", 64, 8, 16},   {"package:2 numa:2 l3:2 core:8 pu:2", 128, 8, 16},
      {"package:2 numa:2 l3:2 core:8 pu:2", 16, 2, 4},    {"package:2 numa:1 l3:4 core:6 pu:1", 48, 6, 24},
      {"package:1 l3:1 numa:4 core:14 pu:1", 56, 56, 14}, {"pu:7", 9, 9, 9}};
  for (int m = 0; m < TV_COUNT_OF(machines); m++) {
    tv_topology *topology;
    expect_success(tv_topology_create_synthetic(machines[m].description, &topology));
    tv_neighbourhood positions[128];
    tv_topology_neighbourhoods(topology, machines[m].positions, positions);
    for (int position = 0; position < machines[m].positions; position++) {
      assert_int_equal(positions[position].domains[TV_DOMAIN_MEMORY].count, machines[m].per_node);
      for (int wanted = 1; wanted <= machines[m].positions; wanted++) {
        tv_worker_range worker_set =
            tv_nearest_worker_positions(positions, machines[m].positions, position, wanted);
        int last = worker_set.first + worker_set.count - 1;
        assert_int_equal(worker_set.count, wanted);
        assert_in_range(position, worker_set.first, last);
        assert_in_range(last, 0, machines[m].positions - 1);
        if (wanted <= machines[m].per_cache)
          assert_int_equal(worker_set.first / machines[m].per_cache, last / machines[m].per_cache);
        if (wanted <= machines[m].per_node)
          assert_int_equal(worker_set.first / machines[m].per_node, last / machines[m].per_node);
      }
    }
    tv_topology_destroy(topology);
  }
}

static void parts_follow_the_machine(void **state) {
  (void)state;
  static const struct {
    const char *description;
    int count;
    int cores[6], nodes[6]; // of each part
  } divisions[] = {
      {"package:2 numa:2 l3:2 core:4 pu:2", 2, {16, 16}, {-1, -1}},
      {"package:2 numa:2 l3:2 core:4 pu:2", 3, {8, 8, 16}, {0, 1, -1}},
      {"package:2 numa:2 l3:2 core:4 pu:2", 6, {4, 4, 8, 4, 4, 8}, {0, 0, 1, 2, 2, 3}},
      {"package:3 numa:1 core:2 pu:1", 2, {2, 4}, {0, -1}},
      {"package:1 l3:1 numa:2 core:5 pu:1", 4, {2, 3, 2, 3}, {0, 0, 1, 1}},
      {"pu:5", 5, {1, 1, 1, 1, 1}, {0}},
      {"package:2 numa:1 core:2 pu:1", 6, {2, 2, 2, 2, 2, 2}, {0, 0, 0, 1, 1, 1}},
  };
  for (int d = 0; d < TV_COUNT_OF(divisions); d++) {
    tv_topology *whole, *part;
    expect_success(tv_topology_create_synthetic(divisions[d].description, &whole));
    int owner_counts[64] = {0}, count = divisions[d].count;
    for (int index = 0; index < count; index++) {
      expect_success(tv_topology_create_part(whole, index, count, &part));
      assert_int_equal(part->core_count, divisions[d].cores[index]);
      assert_int_equal(tv_topology_memory_node(part), divisions[d].nodes[index]);
      for (int i = 0; i < part->processor_count; i++) {
        assert_int_equal(part->processors[i].core, i % part->core_count);
        owner_counts[part->processors[i].id]++;
      }
      tv_topology_destroy(part);
    }
    for (int id = 0; id < whole->processor_count; id++)
      assert_int_equal(owner_counts[id], count > whole->core_count ? 3 : 1);
    tv_topology_destroy(whole);
  }
}

static void the_affinity_mask_is_honoured(void **state) {
  (void)state;
  cpu_set_t original, one;
  sched_getaffinity(0, sizeof original, &original);
  int processor = sched_getcpu();
  CPU_ZERO(&one);
  CPU_SET((size_t)processor, &one);
  assert_int_equal(sched_setaffinity(0, sizeof one, &one), 0);
  unsetenv("HWLOC_PLUGINS_PATH");
  tv_topology *topology;
  expect_success(tv_topology_create(&topology));
  sched_setaffinity(0, sizeof original, &original);
  assert_int_equal(topology->processor_count, 1);
  assert_int_equal(topology->processors[0].id, processor);
  assert_int_equal(topology->default_thread_count, 1);
  assert_true(topology->memory_bytes > 0);
  assert_null(getenv("HWLOC_PLUGINS_PATH"));
  tv_topology_destroy(topology);
}

// `files` alternates names and contents; a name with no contents is a directory.
static tv_cgroup_limits limits_of(const char *const *files) {
  tv_arena arena = {0};
  const char *root = create_directory(&arena);
  for (; *files; files += 2) {
    const char *path = tv_arena_printf(&arena, "%s/%s", root, files[0]);
    if (files[1])
      write_file(path, files[1]);
    else
      assert_int_equal(mkdir(path, 0700), 0);
  }
  tv_cgroup_limits limits = tv_cgroup_read_limits(tv_arena_printf(&arena, "%s/membership", root), root);
  remove_directory(root);
  tv_arena_clear(&arena);
  return limits;
}

static void the_tightest_cgroup_limit_counts(void **state) {
  (void)state;
  // clang-format off
  tv_cgroup_limits version_2 = limits_of((const char *[]){
      "membership", "0::/a/b\n", "a", NULL, "a/b", NULL,
      "cpu.max", "900000 100000\n", "a/cpu.max", "250000 100000\n", "a/b/cpu.max", "max 100000\n",
      "a/memory.max", "max\n", "a/b/memory.max", "4096\n", NULL});
  tv_cgroup_limits version_1 = limits_of((const char *[]){
      "membership", "broken\n4:memory:/hidden/in/a/container\n3:cpu,cpuacct:/\n", "memory", NULL, "cpu,cpuacct", NULL,
      "cpu,cpuacct/cpu.cfs_quota_us", "50000\n", "cpu,cpuacct/cpu.cfs_period_us", "100000\n",
      "memory/memory.limit_in_bytes", "8192\n", NULL});
  // clang-format on
  tv_cgroup_limits none = limits_of((const char *[]){NULL});
  assert_int_equal(version_2.processors, 3);
  assert_int_equal(version_2.memory_bytes, 4096);
  assert_int_equal(version_1.processors, 1);
  assert_int_equal(version_1.memory_bytes, 8192);
  assert_int_equal(none.processors, INT64_MAX);
  assert_int_equal(none.memory_bytes, INT64_MAX);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(cores_come_before_their_second_threads),
      cmocka_unit_test(no_position_is_empty_on_a_machine_without_cores_or_caches),
      cmocka_unit_test(worker_sets_stay_as_close_as_they_can),
      cmocka_unit_test(parts_follow_the_machine),
      cmocka_unit_test(the_affinity_mask_is_honoured),
      cmocka_unit_test(the_tightest_cgroup_limit_counts),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
