//! A log-mel spectrogram, computed as transformers' `WhisperFeatureExtractor` does.

use std::f64::consts::TAU;

use ndarray::{Array1, Array2};
use realfft::RealFftPlanner;

pub struct Mel {
    pub bands: usize,
    pub rate: usize,
    /// Both in samples.
    pub window: usize,
    pub hop: usize,
    pub highest_frequency: f64,
}

impl Mel {
    /// The common logarithm of the power, by band and frame. There must be more samples than half a window.
    pub fn levels(&self, samples: &[f32]) -> Array2<f64> {
        let spectrum = mel_filters(self).dot(&power_spectrogram(samples, self));
        spectrum.mapv(|power| power.max(1e-10).log10())
    }
}

/// Whisper keeps the 80 dB below the peak, and brings them to about −1 to 1.
pub fn normalised(levels: &Array2<f64>) -> Array2<f64> {
    let floor = levels.fold(f64::NEG_INFINITY, |a, &b| a.max(b)) - 8.0;
    levels.mapv(|level| (level.max(floor) + 4.0) / 4.0)
}

/// By frequency and frame. Each frame is centred on its hop, with the sound mirrored at its ends.
fn power_spectrogram(samples: &[f32], &Mel { window, hop, .. }: &Mel) -> Array2<f64> {
    let hann = Array1::from_shape_fn(window, |index| 0.5 - 0.5 * (TAU * index as f64 / window as f64).cos());
    let transform = RealFftPlanner::<f64>::new().plan_fft_forward(window);
    let mut frame = transform.make_input_vec();
    let mut spectrum = transform.make_output_vec();
    let last = samples.len() - 1;
    let mut power = Array2::zeros((spectrum.len(), samples.len() / hop));
    for (index, mut column) in power.columns_mut().into_iter().enumerate() {
        for (offset, slot) in frame.iter_mut().enumerate() {
            let mirrored_at_start = (index * hop + offset).abs_diff(window / 2);
            let mirrored_at_end = last - mirrored_at_start.abs_diff(last);
            *slot = f64::from(samples[mirrored_at_end]) * hann[offset];
        }
        transform
            .process(&mut frame, &mut spectrum)
            .expect("the buffers are the transform's own");
        for (power, bin) in column.iter_mut().zip(&spectrum) {
            *power = bin.norm_sqr();
        }
    }
    power
}

/// By band and frequency: triangles of equal area on Slaney's mel scale, which is linear up to 1 kHz.
fn mel_filters(&Mel { bands, rate, window, highest_frequency, .. }: &Mel) -> Array2<f64> {
    let log_step = 6.4f64.ln() / 27.0;
    let hertz = |mel: f64| {
        if mel < 15.0 {
            mel * 200.0 / 3.0
        } else {
            1000.0 * (log_step * (mel - 15.0)).exp()
        }
    };
    let highest_mel = 15.0 + (highest_frequency / 1000.0).ln() / log_step;
    let corners = Array1::linspace(0.0, highest_mel, bands + 2).mapv(hertz);
    let frequencies = Array1::linspace(0.0, (rate / 2) as f64, window / 2 + 1);
    Array2::from_shape_fn((bands, frequencies.len()), |(band, bin)| {
        let [low, centre, high] = [0, 1, 2].map(|corner| corners[band + corner]);
        let rising = (frequencies[bin] - low) / (centre - low);
        let falling = (high - frequencies[bin]) / (high - centre);
        rising.min(falling).max(0.0) * 2.0 / (high - low)
    })
}
