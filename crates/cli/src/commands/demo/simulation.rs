//! The demo's CPU side, with some faults for the report to find.

use std::hint::black_box;

const PARTICLES: usize = 1200;

#[derive(Clone, Copy)]
struct Particle {
    position: [f32; 2],
    velocity: [f32; 2],
}

pub struct World {
    particles: Vec<Particle>,
    history: Vec<Vec<Particle>>,
}

impl World {
    pub fn new() -> Self {
        let particle = |index: usize| Particle {
            position: [(index as f32).sin(), (index as f32 * 0.7).cos()],
            velocity: [0.0; 2],
        };
        Self { particles: (0..PARTICLES).map(particle).collect(), history: Vec::new() }
    }

    #[inline(never)]
    pub fn step(&mut self, frame: u32) {
        self.attract();
        self.sort_by_depth();
        self.remember();
        self.write_labels();
        load_texture(frame);
    }

    /// The hot spot: every pair.
    #[inline(never)]
    fn attract(&mut self) {
        let positions: Vec<_> = self.particles.iter().map(|particle| particle.position).collect();
        for particle in &mut self.particles {
            for other in &positions {
                let [x, y] = [other[0] - particle.position[0], other[1] - particle.position[1]];
                let pull = 1e-6 / (x * x + y * y + 0.01).powf(1.5);
                particle.velocity =
                    [particle.velocity[0] + x * pull, particle.velocity[1] + y * pull];
            }
            particle.position = [
                particle.position[0] + particle.velocity[0],
                particle.position[1] + particle.velocity[1],
            ];
        }
    }

    #[inline(never)]
    fn sort_by_depth(&mut self) {
        self.particles.sort_by(|a, b| a.position[1].total_cmp(&b.position[1]));
    }

    /// The peak: a history that only grows.
    #[inline(never)]
    fn remember(&mut self) {
        self.history.extend(std::iter::repeat_n(self.particles.clone(), 8));
    }

    /// The temporaries: a string for each particle, dropped at once.
    #[inline(never)]
    fn write_labels(&self) {
        for particle in &self.particles {
            black_box(format!("at {:.2?}", particle.position));
        }
    }
}

/// The leak.
#[inline(never)]
fn load_texture(frame: u32) {
    black_box(vec![frame as u8; 32 << 10].leak());
}
