//! Copies and loops at the processor's best speed.

/// Above this length, glibc uses `rep movsb`.
const STEP: usize = 2048;

/// Copies between slices of one length, at a speed that does not depend on their alignment.
#[inline]
pub fn copy(target: &mut [u8], source: &[u8]) {
    if source.len() <= STEP || !is_string_copy_slow(target, source) {
        return target.copy_from_slice(source);
    }
    assert_eq!(target.len(), source.len());
    for (target, source) in target.chunks_mut(STEP).zip(source.chunks(STEP)) {
        target.copy_from_slice(source);
    }
}

/// As [`copy`], to lines that are likely in this core's cache.
///
/// For a few KiB, vector moves are done before `rep movsb` is up to speed. To another core's lines
/// they are far slower, since they have to fetch each first.
#[inline]
pub fn copy_to_cached(target: &mut [u8], source: &[u8]) {
    if !(STEP + 1..4 * STEP).contains(&source.len()) {
        return copy(target, source);
    }
    assert_eq!(target.len(), source.len());
    let ((lines, rest), (new_lines, new_rest)) =
        (target.as_chunks_mut::<128>(), source.as_chunks::<128>());
    vectorized(
        #[inline(always)]
        || {
            for (line, new) in lines.iter_mut().zip(new_lines) {
                *line = *new;
                // Keeps the compiler from making the loop a `memcpy` again.
                std::hint::black_box(());
            }
        },
    );
    rest.copy_from_slice(new_rest);
}

/// As [`copy`], straight to memory: no line of `target` is fetched, or stays in a cache.
#[cfg(target_arch = "x86_64")]
pub fn copy_past_cache(target: &mut [u8], source: &[u8]) {
    use std::arch::x86_64::{__m128i, _mm_sfence, _mm_stream_si128};

    assert_eq!(target.len(), source.len());
    let (before, lines, after) = bytemuck::pod_align_to_mut::<u8, Line>(target);
    let (new_before, rest) = source.split_at(before.len());
    let (new_lines, new_after) = rest.as_chunks::<64>();
    before.copy_from_slice(new_before);
    after.copy_from_slice(new_after);
    for (line, new) in lines.iter_mut().zip(new_lines) {
        for (part, new) in line.0.iter_mut().zip(bytemuck::cast::<_, [__m128i; 4]>(*new)) {
            // SAFETY: the part is aligned and ours, and the fence below comes before any other use.
            unsafe { _mm_stream_si128(part, new) };
        }
    }
    // SAFETY: every x86-64 processor has it. Without it, a later release would not order those stores.
    unsafe { _mm_sfence() };
}

#[cfg(target_arch = "x86_64")]
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C, align(64))]
struct Line([std::arch::x86_64::__m128i; 4]);

#[cfg(not(target_arch = "x86_64"))]
pub use copy as copy_past_cache;

/// Waits until this core's stores have left it, so that [`copy_past_cache`] can be timed against [`copy`].
pub fn drain_stores() {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has it.
    unsafe {
        std::arch::x86_64::_mm_mfence()
    };
}

/// On AMD before Zen 5, `rep movsb` runs two to four times slower when the target lies a few bytes
/// further into its page than the source, as a large `Vec` does. Otherwise it is the best way: on
/// Zen 5 it crosses between distant cores three times as fast as vector moves.
#[inline]
fn is_string_copy_slow(target: &[u8], source: &[u8]) -> bool {
    let lead = target.as_ptr().addr().wrapping_sub(source.as_ptr().addr()) % 4096;
    (1..64).contains(&lead) && is_amd_before_zen_5()
}

fn is_amd_before_zen_5() -> bool {
    cfg_select! {
        target_arch = "x86_64" => {
            is_x86_feature_detected!("sse4a") && !is_x86_feature_detected!("avx512vp2intersect")
        }
        _ => false,
    }
}

/// Runs a loop with wider vectors than the build may assume, where the processor has them.
#[inline(always)]
pub fn vectorized(body: impl FnOnce()) {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        #[target_feature(enable = "avx2")]
        fn with_avx2(body: impl FnOnce()) {
            body()
        }
        // SAFETY: the processor has the feature.
        return unsafe { with_avx2(body) };
    }
    body()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_copy_is_exact_at_any_alignment() {
        let source: Vec<u8> = (0..9000).map(|index| (index % 251 + 1) as u8).collect();
        for way in [copy, copy_to_cached, copy_past_cache] {
            for (start, len) in
                (0..70).flat_map(|start| [0, 1, 63, 64, 129, 2049, 8191].map(|len| (start, len)))
            {
                let (mut target, mut expected) = (vec![0; 9000], vec![0; 9000]);
                way(&mut target[start..][..len], &source[start / 2..][..len]);
                expected[start..][..len].copy_from_slice(&source[start / 2..][..len]);
                assert!(target == expected, "{len} bytes at {start}");
            }
        }
    }
}
